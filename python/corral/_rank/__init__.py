"""What runs inside each rank, beside the script: its events for the agent, and the snapshot."""
