apiVersion: v2
name: bulkhead
description: Servers and workers of Bulkhead, a multi-tenant sandbox service for AI agents
type: application
version: 0.1.0
# The servers' preStop hook is a sleep action.
kubeVersion: ">=1.30.0-0"
