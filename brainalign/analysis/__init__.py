"""What a trained model has learned, as numbers. `report` draws them."""
