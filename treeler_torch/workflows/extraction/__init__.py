"""From raw text to entities and relations, as JSON Lines and as a page to look at."""
