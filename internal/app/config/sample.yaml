## dormouse's settings. To switch an example on, take the "# " off its lines.
## Any flag that all commands share can be a key here. `dormouse doctor` checks this file.

## PROVIDER/NAME. openai reads OPENAI_API_KEY, anthropic ANTHROPIC_API_KEY, and ollama OLLAMA_HOST.
# model: openai/gpt-6.2-sol

## Profiles, for `dormouse run --agent NAME`. The one named default serves when none is named.
agents:
  default:
    system: Be brief, and say how you checked your answer.
#   support:
#     system: Answer the customer. Look their order up first.
#     model: openai/gpt-6.2-sol
#     options: { reasoning_effort: low }
#     tools: [shop]
#     budget: { usd: 2, per: 1d }
#     review:
#       rules:
#         - { reject: '\b\d{16}\b', reason: it looks like a card number }
#       person: true # see `dormouse held`
#       expire: 24h

## A service that cells call as tools.shop. The worker adds the key, so no cell sees it.
# http:
#   shop:
#     base_url: https://shop.example.com/api
#     methods: [GET, POST]
#     approval: [POST]
#     headers: { Authorization: "Bearer ${SHOP_KEY}" }

## Where speech goes, with word of holds, failures and spent budgets.
# webhooks:
#   team: { format: slack, url: "${SLACK_WEBHOOK_URL}" }

## A budget in dollars needs a price, for a million tokens. These figures are made up: get yours from the provider.
# models:
#   openai/gpt-6.2-sol: { context_window: 200000, price: { input: 2, output: 10 } }
