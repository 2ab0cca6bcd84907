// Package ordinary tests that firewalls, XDP, tc and neighbours find the TAP to
// be an ordinary NIC. A veth or the parent is the control: the same test must
// pass on it.
package ordinary
