"""The conformance suite tests what every queue driver must do."""
