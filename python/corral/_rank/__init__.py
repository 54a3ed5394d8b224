"""What runs inside each rank, beside the script: its reports to the agent, and the snapshot."""
