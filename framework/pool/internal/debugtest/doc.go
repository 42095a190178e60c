// Package debugtest holds the tests of pool_debug. They link the real pools,
// which would change what the tests of package pool see Open choose.
package debugtest
