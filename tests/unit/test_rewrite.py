"""An edit of a config keeps its links and who may read it, and can be taken back."""

import os

import pytest

from ocishim.errors import Refusal
from ocishim.system import rewrite
from ocishim.system.rewrite import ConfigChange, Rewrite

from ..support.acl import ACL, DEFAULT_ACL, acl_for_user


def access(path):
    return path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def apply(*rewrites):
    ConfigChange(list(rewrites)).apply()


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "daemon.json").write_text("old")
    path.chmod(0o640)
    return path


def test_a_file_and_its_backup_keep_the_acl(config):
    os.setxattr(config, ACL, acl_for_user(os.getuid()))
    before, backup = access(config), config.with_name("backup")
    apply(Rewrite(backup, None, "old", like=config), Rewrite(config, "old", "new"))
    assert (config.read_text(), access(config), access(backup)) == ("new", before, before)


def test_a_file_does_not_gain_its_folders_default_acl(config):
    before = access(config)
    os.setxattr(config.parent, DEFAULT_ACL, acl_for_user(os.getuid()))
    apply(Rewrite(config, "old", "new"))
    assert access(config) == before


@pytest.mark.parametrize("text", ["", "n", "a longer text"])
def test_hard_links_stay_one_file(config, text):
    os.link(config, other := config.with_name("other"))
    apply(Rewrite(config, "old", text))
    assert (other.read_text(), other.samefile(config)) == (text, True)


def test_a_write_goes_through_a_link_and_a_removal_does_not(config):
    (link := config.with_name("link")).symlink_to(config)
    apply(Rewrite(link, "old", "new"))
    assert (link.is_symlink(), config.read_text()) == (True, "new")
    apply(Rewrite(link, "new", None))
    assert (list(config.parent.iterdir()), config.read_text()) == ([config], "new")


def test_a_link_to_nothing_is_not_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to("missing")
    with pytest.raises(Refusal, match="a link to the missing"):
        apply(Rewrite(link, None, "new"))
    assert list(tmp_path.iterdir()) == [link]


def test_a_change_that_fails_puts_back_links_and_access(config, tmp_path):
    (link := tmp_path / "link").symlink_to("daemon.json")
    before = access(config)
    steps = [Rewrite(link, "old", None), Rewrite(config, "old", None)]
    with pytest.raises(KeyboardInterrupt), rewrite.tentatively(steps):
        assert list(tmp_path.iterdir()) == []
        raise KeyboardInterrupt
    assert (os.readlink(link), link.read_text(), access(config)) == ("daemon.json", "old", before)
