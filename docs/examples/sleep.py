"""Does the second drug give more sleep than the first? (Cushny and Peebles, 1905)"""

import nestlap as nl

sleep = nl.datasets.sleep()
full = nl.fit("extra ~ group + (1 | ID)", sleep)
null = nl.fit("extra ~ 1 + (1 | ID)", sleep)
print(full, full.latent("ID").round(2), nl.bayes_factor(full, null), sep="\n\n")
