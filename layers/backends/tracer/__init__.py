"""Records a torch formula as a graph of scalar operations."""
