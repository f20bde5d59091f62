"""Templates, descriptions, class texts and learned prompts."""
