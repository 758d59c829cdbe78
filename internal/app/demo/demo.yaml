# The replies of the demo's model. The code in them really runs.
pace: 25ms
replies:
  - reasoning: I'll sieve the primes once, and keep them in a variable.
    code: |
      sieve = bytearray([1]) * 1_000_000
      for n in range(2, 1000):
          if sieve[n]:
              sieve[n * n :: n] = bytes(len(sieve[n * n :: n]))
      primes = [n for n in range(2, len(sieve)) if sieve[n]]
      len(primes)
  - reasoning: Prose reaches nobody, so I speak with local.send. Then a nap on a durable timer.
    code: |
      await local.send(f"I found {len(primes):,} primes. Back in two seconds.")
      await runtime.wait(2, reason="a short nap")
  - reasoning: Now to wait for the question. It could take days, and would cost nothing.
    code: |
      await runtime.wait(24 * 60 * 60, reason="the user's question")
  - reasoning: Every process was killed, and my variables are still here.
    code: |
      await local.send(f"The 10,000th prime is {primes[9_999]:,}.")
  - content: Answered.
