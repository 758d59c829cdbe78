name: headline
description: Turn figures into a headline
tasks:
  - template:
      name: write
      user_prompt_default: "Write a headline of at most ten words for these sales: {figures}"
