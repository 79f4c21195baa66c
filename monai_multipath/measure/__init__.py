"""From labelled objects to measurements and regions."""
