// Package compat holds today's rdmatap to what each release has promised. Its
// tests ask the release's own binary and files what that was, so no list is kept
// by hand. `make compat` builds the releases and runs them.
package compat
