// Package docs is the manual. Its tests check the manual's links, code and commands.
package docs
