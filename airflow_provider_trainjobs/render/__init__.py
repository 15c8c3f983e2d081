"""From job arguments to the objects that a backend creates."""
