from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from edge_agent.inventory.names import domain_of


def test_the_rules_of_one_ending_give_what_the_whole_list_gives():
    whole = PublicSuffixList(accept_encoded_idn=False)
    rules = [line for line in Path(PSLFILE).read_text(encoding="utf-8").splitlines() if line[:1] not in ("", "/")]
    hosts = [f"a.b.{rule.lstrip('!')}" for rule in rules if not rule.endswith("arpa")]
    hosts += ["a.b.CO.UK", "a.b.co.uk.", "a.unlisted", "com", "", "a..com"]
    assert [domain_of(host.encode()) for host in hosts] == [whole.privatesuffix(host) or "" for host in hosts]
