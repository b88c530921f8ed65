"""The backward passes of the factorisations. They follow torch's conventions, complex included."""
