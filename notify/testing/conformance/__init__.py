"""What every queue driver must do."""
