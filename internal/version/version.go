// Package version holds the release that the programs were built from.
package version

// Version is set by the linker.
var Version = "dev"
