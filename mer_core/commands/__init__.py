"""What each `mer` command does. Each returns its exit status, and imports only what it needs."""
