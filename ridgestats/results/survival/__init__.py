"""What only a Cox fit answers."""
