"""Publishing: what goes to the Hub is first laid out in a folder, and then sent as one commit."""
