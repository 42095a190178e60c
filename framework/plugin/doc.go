// Package plugin runs caches and transports in processes of their own.
//
// # Using plugins
//
// A blank import makes the executables in the folders of the parameter
// plugin_path appear in the registry beside the components that are linked in:
//
//	import _ "github.com/gomca/gomca/framework/plugin"
//
// A program without that import links neither gRPC nor go-plugin.
//
// # Writing one
//
// A plugin is an ordinary component, imported by a main that calls [Serve] and
// built as gomca-<framework>-<component>. It must print nothing on standard
// output before Serve. Pools cannot be plugins, because no other process can
// pin the host's pages.
//
// # Lifecycle
//
// The first selection runs each plugin once, to learn its priority, version and
// parameters, and remembers them until the file changes. Opening an instance
// starts a process, which later instances share and the last Close ends. Every
// call has the deadline plugin_timeout, and a plugin that misses it is killed.
// Its instances stay failed; new ones get a new process. A plugin exits when its
// host does, however that happens.
//
// # Trust
//
// A plugin runs with its host's rights. It is refused if another user could
// have replaced it, or if plugin_sha256 is set and lacks its digest.
package plugin
