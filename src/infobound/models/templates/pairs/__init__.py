"""The attacker on unknown masks: a search for products of samples that leak, and templates on those."""
