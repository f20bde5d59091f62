"""Using tta-bench's methods in other toolkits."""
