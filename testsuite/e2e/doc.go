// Package e2e holds the tests that use gomca as a program does: through its
// public packages, over the real transports, mostly between real processes. It
// has no API.
package e2e
