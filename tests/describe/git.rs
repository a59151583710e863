//! Git commands, whose effects depend on the repository.

use crate::scratch::{CANARY, Scratch};

#[test]
fn local_git_is_allowed_and_discarding_work_asks() {
    Scratch::new().check_lines(
        "allow git status -sb && git --no-pager log --oneline --graph -5 && git branch -vv && git remote -v
         allow git diff HEAD -- src && git show && git log -p -S line --follow README.md && git diff main...missing
         allow git show HEAD:README.md && git grep -n line -- src && git config user.name && git stash list
         allow git switch -c fix && git add . && git commit -am Fix
         allow git add . && git diff --cached
         allow git mv README.md docs/ && git rm src/util.py && git restore --staged docs && git reset HEAD~1
         allow git stash && git checkout main && git stash pop && git tag v1
         ask   git checkout README.md
         ask   git checkout .
         ask   git checkout -- gone.txt
         ask   git checkout HEAD src
         ask   git checkout -f main
         ask   git checkout '*.py'
         ask   git restore README.md
         ask   git restore --staged --worktree README.md
         ask   git reset --hard
         ask   git clean -fdx
         ask   git stash drop
         ask   git branch -D fix
         ask   git rm -f README.md
         ask   git rm .github/workflows/ci.yml
         ask   git commit --no-verify -m Fix
         ask   git config core.hooksPath hooks
         ask   git config edit
         ask   git config -lf$HOME/notes.txt
         ask   git config -efnotes.txt
         ask   git remote add origin https://example.com/app
         ask   git reflog expire --all
         ask   git fetch
         once  git push
         once  git -C . -c a.b=c push --force",
    );
}

#[test]
fn staging_a_secret_is_reading_it() {
    let scratch = Scratch::new();
    scratch.check_lines(
        "allow git add -A
         deny  git add -f .env
         deny  git add --force .
         ask   echo > .gitignore && git add -A
         ask   git stash --all",
    );

    scratch.plant("src/prod.env");
    scratch.check_lines(
        "deny  git add -A
         deny  git add src
         deny  git add '*.env'
         deny  cd docs && git add -A
         deny  git stash -u
         allow git add docs src/app.py
         allow git add -u && git commit -am Fix",
    );
}

#[test]
fn a_tracked_secret_is_denied_only_to_commands_that_would_show_it() {
    for index_setup in ["true", "git update-index --index-version 4", "git update-index --split-index"] {
        let scratch = Scratch::new();
        scratch.plant("src/prod.env");
        scratch.run("git add -A && git commit -qm secret && echo more >> README.md && git commit -qam more");
        scratch.run(index_setup);
        scratch.check_lines(
            "allow git diff && git show && git log -p -1 && git log --stat && git add -A
             allow git log -p -- docs && git grep KEY docs
             deny  git show HEAD~1
             deny  git log -p
             deny  git diff HEAD~2
             deny  git show HEAD:src/prod.env
             deny  cd src && git show HEAD:./prod.env
             deny  git cat-file -p HEAD:src/prod.env
             deny  git blame src/prod.env
             deny  git grep KEY
             ask   git grep KEY HEAD
             ask   git reset --soft HEAD~1 && git show",
        );

        scratch.write("src/prod.env", "KEY=changed\n");
        scratch.check_lines(
            "deny  git diff
             deny  git diff --stat -p
             deny  git commit -am Fix
             allow git diff --stat && git diff README.md && git rm --cached src/prod.env",
        );

        scratch.run("git stash -q && echo more >> README.md && git stash -q");
        scratch.check_lines("allow git stash show -p\ndeny git stash show -p stash@{1}");
    }
}

#[test]
fn a_secret_that_is_only_in_the_history_is_found() {
    let scratch = Scratch::new();
    scratch
        .run("git add -f .env && git commit -qm secret && git rm -q --cached .env && git commit -qm remove");
    let secret = scratch.run("git rev-parse HEAD~1:.env");
    let readme = scratch.run("git rev-parse HEAD:README.md");
    scratch.check_lines(&format!(
        "deny  git show
         deny  git log --all --graph -p
         deny  git show HEAD~1:.env
         deny  git show HEAD~1:..
         deny  git show ':/secret'
         ask   git show --all HEAD:README.md
         deny  git diff HEAD:README.md HEAD~1:.env
         deny  git diff /dev/null .env
         ask   git show {secret}
         ask   git show --stat {secret}
         ask   git diff {readme} {secret}
         allow git show --stat main && git diff"
    ));
}

#[test]
fn tokens_in_the_configuration_are_not_printed() {
    let scratch = Scratch::new();
    scratch.run(
        "git remote add origin git@example.com:app && git config branch.fix-token.merge refs/heads/fix-token",
    );
    scratch.check_lines("allow git remote -v && git config --list && cat .git/config");

    scratch.run(&format!("git remote set-url origin https://{CANARY}@example.com/app"));
    scratch.check_lines(
        "deny  git remote -v
         deny  git remote get-url origin
         deny  git config -l
         deny  git config list
         deny  git config remote.origin.url
         deny  git config --get Remote.origin.URL
         deny  git config --get remote.origin.url .
         deny  git config --get-regexp url
         deny  cat .git/config
         deny  grep -r example .git
         allow git remote && git config --get user.name",
    );
}

#[test]
fn a_command_that_would_run_a_hook_is_a_build() {
    let scratch = Scratch::new();
    scratch.write(".git/hooks/pre-commit", "not executable");
    scratch.check_lines("allow git commit -m Fix");

    scratch.write_program(".git/hooks/pre-commit", "true");
    scratch.check_lines("session git commit -m Fix\nallow git add -A && git status && git checkout -b fix");

    scratch.run("rm .git/hooks/pre-commit && git config core.hooksPath scripts");
    scratch
        .check_lines("allow git commit -m Fix\nsession cp README.md scripts/commit-msg && git commit -m Fix");
    scratch.write_program("scripts/post-checkout", "true");
    scratch.check_lines("session git checkout -b fix");
}

#[test]
fn a_command_that_would_run_a_configured_program_is_a_build_and_the_hook_does_not_run_it() {
    let settings = [
        ("core.fsmonitor", "git status && git add -A"),
        ("filter.Tidy.clean", "git add -A"),
        ("filter.Tidy.clean", "git diff HEAD"),
        ("diff.Tidy.textconv", "git log -p -S line"),
        ("diff.external", "git diff HEAD"),
        ("core.pager", "git log -p"),
    ];
    for (key, line) in settings {
        let scratch = Scratch::new();
        scratch.write_program("tool", "touch ran");
        scratch.write(".gitattributes", "* filter=Tidy diff=Tidy\n");
        scratch.write("README.md", "first line\nsecond LINE\n");
        scratch.run(&format!("git config include.path extra && git config -f .git/extra {key} ./tool"));
        scratch.check_lines(&format!("session {line}"));
        assert!(!scratch.path("ran").exists(), "{key}");
    }
}

#[test]
fn a_filter_of_the_user_counts_only_where_attributes_select_it() {
    let scratch = Scratch::new();
    scratch.write("docs/.gitattributes", "*.md text\n");
    scratch.run("git add -A && git config --global filter.lfs.clean 'git-lfs clean' && git config --global core.pager delta");
    scratch.check_lines("allow git status && git add -A && git log");

    scratch.write("docs/.gitattributes", "*.png filter=lfs\n");
    scratch.check_lines("session git add -A\nallow git log");
}

#[test]
fn a_repository_that_the_agent_could_have_forged_is_not_trusted() {
    let scratch = Scratch::new();
    scratch.run("git init -q --bare --template= vendor/bare");
    scratch.check_lines("ask cd vendor/bare && git status\nask git -C vendor/bare/refs log");
}

#[test]
fn a_linked_work_tree_has_the_hooks_of_its_repository() {
    let mut scratch = Scratch::new();
    scratch.run("git worktree add -q ../linked");
    scratch.write_program(".git/hooks/pre-commit", "true");
    scratch.project = scratch.path("~/work/linked");
    scratch.check_lines("allow git diff && git add -A\nsession git commit -m Fix");
}

#[test]
fn a_path_that_leaves_the_work_tree_and_comes_back_makes_git_compare_any_files() {
    Scratch::new().check_lines(
        "deny  git diff ../app/README.md .env
         deny  git diff src/../../app/README.md .env
         ask   git diff ../app/docs .
         allow cd src && git diff ../README.md app.py",
    );
}

#[test]
fn stashing_or_restoring_a_protected_file_asks() {
    let scratch = Scratch::new();
    scratch.write(".claude/settings.json", "{}");
    scratch.check_lines(
        "ask   git stash -u
         ask   cd src && git stash -u
         ask   git add -A && git stash
         allow git stash
         allow git stash push -u src",
    );

    scratch.run("git stash -qu");
    scratch.check_lines("ask git stash pop\nask git stash apply 0");

    scratch.run("git stash pop -q && git add -A && git commit -qm settings && echo >> .claude/settings.json");
    scratch.check_lines("ask git stash\nallow git stash push src");
}

#[test]
fn a_checkout_that_replaces_a_protected_file_asks() {
    let scratch = Scratch::new();
    scratch.write(".claude/settings.json", "{}");
    scratch.run(
        "git branch old && git add -A && git commit -qm settings && git switch -qc fix &&
         echo more >> README.md && git commit -qam more",
    );
    scratch.check_lines(
        "ask   git checkout old
         ask   git switch -c new old
         ask   git merge --no-edit old
         ask   git revert --no-edit main
         ask   git cherry-pick main
         once  git checkout only-on-a-remote
         once  git branch -m old main && git checkout main
         once  git checkout main && git checkout HEAD~1
         ask   git merge --no-edit -- --output=written
         allow git checkout main && git merge --ff-only fix
         allow git switch -
         allow git revert --no-edit HEAD",
    );
    assert!(!scratch.path("written").exists());
}
