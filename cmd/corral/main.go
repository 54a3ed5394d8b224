// Command corral runs machine-learning work, and says why when it fails.
package main

import "github.com/corral-ml/corral"

func main() { corral.Main() }
