package unixsock

import (
	"errors"
	"io"
	"syscall"
)

// NoListener reports whether a dial has failed because nobody listens at the address.
func NoListener(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}

// HungUp reports whether err means that the other end of a socket has closed it or died.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ENOTCONN)
}
