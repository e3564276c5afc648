// Package compat holds what each release offered and stored, in releases/, and the tests that today's code still offers it.
// e2e opens the stored data. `make release-record NAME=…` adds a release; none is ever edited.
package compat
