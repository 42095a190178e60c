// Package hosts tests jobs that span hosts. Each test host is a network
// namespace without a name, joined to others by veth pairs and to nothing
// else; it vanishes with the test's process. The tests need root and iproute2.
package hosts
