// Small is a program that imports only starter.
package main

import (
	"fmt"

	"github.com/dormouse/dormouse/starter"
)

func main() {
	fmt.Printf("%T\n", starter.New(nil, nil, starter.Options{}))
}
