"""Released functions and classes that were replaced, as thin layers over what replaced them."""
