"""B²TPT: black-box test-time prompt tuning (Meng, Cui, Dai and Gong, AAAI 2025)."""
