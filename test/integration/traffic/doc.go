// Package traffic tests what happens to frames among the NICs of one daemon,
// under rate limits, and while a NIC is changed or handed to another process.
package traffic
