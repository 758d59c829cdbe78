# The config file of docker-compose.yml's workers: see docs/reference/settings.md, and what `dormouse init` writes.
# They see this folder as /config, so a relative path may name a file beside this one.
# Put the variables that it names, such as keys, in .env.
