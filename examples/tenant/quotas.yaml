accounts:
  support-agent: {max_sessions: 20, max_cpus: 16}
customers:
  "*": {max_sessions: 2}    # each that has no quota of its own
