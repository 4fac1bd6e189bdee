"""What all estimators share: parameters, preparation, the loop of EM, and saving."""
