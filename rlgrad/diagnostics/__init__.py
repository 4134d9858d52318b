"""Why a run did not learn, as pure functions of what it recorded. See docs/findings.md."""
