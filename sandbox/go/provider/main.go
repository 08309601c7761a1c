// The Kubernetes provider's own command cannot be built as a dependency, because it embeds
// generated files. The Python SDK needs none of them, so an empty schema will do.
package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

// Set by the linker.
var version string

func main() {
	provider.Serve("kubernetes", version, []byte("{}"), nil)
}
