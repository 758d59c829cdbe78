# The checker follows reflection's panic messages down to the garbage collector's goroutines, and so
# would refuse all of encoding/json. None of that reaches a workflow's decisions.
decls:
  reflect.valueMethodName: false
