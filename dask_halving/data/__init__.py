"""Any input as aligned row blocks; folds and samples as small descriptions."""
