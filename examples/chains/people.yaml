# A result whose type is a Pydantic class, in shapes.py beside this file.
name: people
tasks:
  - template:
      name: extract
      user_prompt_default: "Name the people in this text: {text}"
    result_module_name: shapes
    result_class_name: People
