"""Speed paths. Each does what some plain code elsewhere defines, and is tested against it."""
