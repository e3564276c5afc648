"""The asynchronous client. The blocking one is derived from each module whose name has no leading underscore."""
