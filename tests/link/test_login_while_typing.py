"""A login that must ask again, while a job is reading the terminal."""

import pytest

from tests.support.screen import Screen

KEY_AND_CODE = "AuthenticationMethods publickey,keyboard-interactive"


@pytest.mark.parametrize("option", ["--tty", "--stdin"])
def test_the_answer_goes_to_the_login_and_not_to_the_job(site, option):
    attempts = site.ask_for_secrets(KEY_AND_CODE, "111111", "222222")
    site.describe(retry_for="1m")
    script = "read a; echo got $a; read b; echo got $b"
    with Screen(site, "run", option, "--", script) as screen:
        screen.expect("Password:")
        screen.type("111111\r")
        screen.expect("job 1 ")
        screen.type("one\r")
        screen.expect("got one")
        site.link.cut()
        screen.expect("Password:")
        screen.await_lines()
        screen.type("222222\r")
        screen.expect("\n")
        screen.await_lines(option == "--stdin")
        screen.type("two\r")
        shown = screen.end()
    assert ("got two" in shown, "222222" in shown) == (True, False)
    assert attempts.read_text().split() == ["[111111]", "[222222]"]
