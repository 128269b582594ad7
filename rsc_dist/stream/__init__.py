"""What is trained on at each step, and the workers that make it."""
