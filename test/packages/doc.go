// Package packages tests what `make package`, `make install` and `go install`
// give a user. `make test-packages` runs it.
package packages
