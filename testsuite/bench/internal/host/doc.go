// Package host holds what the benchmarks need of Linux.
package host
