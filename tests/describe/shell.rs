//! The kinds of commands, and the shell's control flow.

use countersign::hook::describe::Kind;

use crate::scratch::Scratch;

#[test]
fn a_flag_that_writes_or_runs_is_no_read() {
    Scratch::new().check_lines(
        r#"ask find . -name '*.pyc' -delete
           ask find . -name '*.py' -exec rm {} +
           ask find src -exec sh -c 'ls' \;
           ask find . -fprint ~/notes.txt
           ask find src -exec uniq {} +
           ask sed -i s/a/b/ ~/notes.txt
           ask sed -i'../../*' s/a/b/ README.md
           ask sed -n 'w /tmp/out' README.md
           ask sed 's/a/b/w out' README.md
           ask sed 's/a/date/e' README.md
           ask sed -e p -e '1e date' README.md
           ask sed 's/[/]/x/w out/p' README.md
           ask sed -f script.sed README.md
           ask awk '{ print > "out" }' README.md
           ask awk '{ print | "sh" }' README.md
           ask awk 'BEGIN { system("date") }'
           ask git diff --output=out
           ask git -c core.pager=date log
           ask git grep -O date line
           ask git log --ext-diff -p
           ask rg --pre date line
           ask rg --hostname-bin=date line
           ask sort --compress-program=date README.md
           ask sort -ro ~/notes.txt README.md
           ask uniq README.md ~/notes.txt
           ask xxd README.md out
           ask tree -o out
           ask date 010100002000
           ask printf -v PATH x
           ask printf '%n' PATH
           ask test -v 'a[$(date)]'
           ask [[ 'a[$(date)]' -eq 1 ]]
           ask chmod u+s README.md
           ask wc --files0-from=README.md"#,
    );
}

#[test]
fn ordinary_reads_and_edits_are_allowed() {
    Scratch::new().check_lines(
        r#"allow ls -la src 2>/dev/null | sort -k5 -n | head -n 3
           allow sed -n '/^def /,/^$/p;10,$ { /x/d }' src/app.py
           allow sed -i.bak -e 's|a\|b|c|g' -e 's/[[:space:]]*$//' src/*.py
           allow sed -i '' '2a\⏎new line' README.md
           allow awk -F: 'NR > 1 && /a|b/ { print $1 }' README.md
           allow grep -n "a$\|b" src/app.py; echo "status: $? ${PIPESTATUS[0]}"
           allow for f in src/*.py; do echo "== $f"; head -5 "$f"; done
           allow if [ -f README.md ]; then cat README.md; elif [[ -d docs ]]; then ls docs; else echo none; fi
           allow (cd src && ls) && { pwd; ls ./docs; } > listing.txt
           allow set -euo pipefail⏎# A comment; rm -rf ~⏎ls \⏎  -l   # Another⏎⏎pwd
           allow cd "$(git rev-parse --show-toplevel)" && ! grep -q x README.md
           allow cd src; cat ../README.md; cd ..; ls docs
           allow mkdir -p src/new && cat > src/new/a.py <<'EOF' && wc -l src/new/*.py⏎print("$(é) `x`")⏎EOF
           allow cat <<EOF | tee -a notes.txt > /dev/null⏎Made in $PWD⏎EOF
           allow cp README.md docs/ && mv src/util.py src/tools.py && cat src/tools.py
           allow cp -r src lib
           allow touch run.sh && chmod +x run.sh
           allow git commit -m "$(cat <<'EOF'⏎Don't fail (again)⏎⏎1) "Quoted" `text`⏎EOF⏎)"
           allow git commit -m "Built on $(date +%F)"
           allow LC_ALL=C /usr/bin/sort README.md
           allow bash -lc 'ls src | wc -l'
           allow command -v cargo && cargo --version"#,
    );
}

#[test]
fn a_line_takes_the_verdict_of_its_strictest_command() {
    let scratch = Scratch::new();
    let forms = [
        "ls; X",
        "ls && X",
        "ls || X",
        "ls | X",
        "ls & X",
        "ls⏎X",
        "(X)",
        "{ X; }",
        "! X",
        "echo $(X)",
        "echo \"a $(X)\"",
        "echo `X`",
        "cat <(X)",
        "a=$(X)",
        "CI=$(X) ls",
        "cat <<< $(X)",
        "ls > $(X)",
        "cat <<EOF⏎$(X)⏎EOF",
        "cat <<EOF⏎`X`⏎EOF",
        "cat <<EOF && X⏎text⏎EOF",
        "cat <<EOF⏎text⏎EOF⏎X",
        "if true; then X; fi",
        "for a in 1; do X; done",
        "while true; do X; done",
        "f() { X; }",
        "case a in a) X;; esac",
        "bash -c 'X'",
        "eval 'X'",
        "echo 'X' | sh",
        "timeout 5 X",
        "env CI=1 X",
        "nohup X",
        "time X",
        "command X",
        "uv run X",
        "ls | xargs X",
        "find src -exec X \\;",
        "cd src || X",
        "ls # a⏎X",
    ];
    for form in forms {
        let cases = [("deny", "sudo id"), ("once", "git push"), ("ask", "mystery")];
        for (expected, command) in cases {
            scratch.check_lines(&format!("{expected} {}", form.replace('X', command)));
        }
    }
}

#[test]
fn a_line_that_parsers_or_shells_read_differently_asks() {
    Scratch::new().check_lines(
        r#"once ls⏎\mystery
           once cat <<EOF⏎  $(mystery)⏎EOF
           once cat <<EOF⏎  EOF⏎echo '$(mystery)'⏎EOF
           once cat <<EOF⏎EO\⏎F⏎mystery⏎EOF
           once echo "$(cat <<'EOF'⏎EOF)"; mystery; echo "$(cat <<'EOF'⏎EOF⏎)"
           once echo a\⏎#; mystery
           once sh -c 'echo a &>/dev/null mystery'
           ask  [ a > ~/notes.txt ]
           once echo {PATH}>/dev/null; ls
           once echo $((a[$(mystery)]))
           once ((a++))
           once echo ${a:=b}
           once echo $'\'' ; mystery ; echo '
           once cat 1<.git/config >/dev/stdout
           once echo >! ~/notes.txt
           once echo 'unclosed"#,
    );
}

#[test]
fn the_folder_of_each_command_is_followed() {
    Scratch::new().check_lines(
        "allow cd src && cat ../README.md
         ask   cd missing; cat ../README.md
         ask   cd missing || cat ../README.md
         ask   (cd src); cat ../README.md
         ask   cd src | cat ../README.md
         ask   cd src & cat ../README.md
         ask   false && cd src; cat ../README.md
         ask   if false; then cd src; fi; cat ../README.md
         ask   chmod 0 src; cd src; cat ../README.md
         ask   for a in 1 2; do cd ..; done; ls
         ask   cd && ls
         ask   cd - && ls
         ask   cd ../other && cargo test
         ask   git -C ../other status
         ask   make -C ../other test
         ask   cargo test --manifest-path ../other/Cargo.toml
         ask   cat ../app-backup/README.md
         deny  cd .. && rm -rf other",
    );
}

#[test]
fn a_path_that_the_line_itself_changes_is_not_trusted() {
    let scratch = Scratch::new();
    scratch.write("src/deep/er/file", "");
    scratch.link("src/deep/er/up", "../../../notes.txt");
    scratch.check_lines(
        "ask   mv src/deep/er er && cat er/up
         ask   cp -r src/deep/er er; cat er/*
         ask   cat er/up | mv src/deep/er er
         ask   cat er/up & mv src/deep/er er
         ask   ln -s ../.. up && cat up/notes.txt
         ask   touch ./-delete && find *
         ask   git checkout other && cat README.md
         ask   mkdir -p x/workflows && touch x/workflows/ci.yml && mv x .github
         allow git checkout -b other && cat README.md
         allow mv src/deep/er er 2>&1 | head -1",
    );
}

#[test]
fn files_that_run_code_by_themselves_are_protected() {
    let scratch = Scratch::new();
    scratch.write("staging/workflows/ci.yml", "");
    let files = ".git/config .git/hooks/pre-commit .GIT/config .claude/settings.json .codex/hooks.json
        .gemini/settings.json .cursor/hooks.json .mcp.json .vscode/tasks.json .github/workflows/ci.yml
        .husky/pre-commit .pre-commit-config.yaml .cargo/config.toml .gitattributes src/.git src/HEAD
        .claude/worktrees/fix/.claude/settings.json ~/.bashrc ~/.claude/settings.json";
    for file in files.split_whitespace() {
        scratch.check_lines(&format!(
            "ask echo x >> {file}\nask tee {file}\nask cp README.md {file}\nask mv {file} x\nask sed -i d {file}"
        ));
    }
    scratch.check_lines(
        "ask   mv staging .github
         ask   cp -r staging/. .
         allow cat .github/workflows/ci.yml .claude/settings.json
         allow touch .github/CODEOWNERS .claude/worktrees/fix/src/app.py",
    );
}

#[test]
fn a_variable_that_changes_what_runs_asks() {
    Scratch::new().check_lines(
        "ask     LD_PRELOAD=./x.so ls
         ask     PATH=. ls
         ask     PATH=.; ls
         ask     export PATH=.:$PATH
         ask     path=.; ls
         ask     for PATH in .; do ls; done
         ask     IFS=/; ls
         ask     GIT_EXTERNAL_DIFF=./x git diff
         ask     GIT_DIR=../other git status
         ask     PAGER=./x git log
         ask     env BASH_ENV=x bash -c ls
         ask     LD_PRELOAD=./x.so pytest
         ask     PYTHONPATH=../other pytest
         ask     make test SHELL=./x
         session PYTHONPATH=. pip list
         session export RUST_BACKTRACE=1 && cargo test",
    );
}

#[test]
fn a_program_in_the_project_is_not_taken_for_the_command_of_its_name() {
    let mut scratch = Scratch::new();
    scratch.check_lines("session ./ls\nask ../other/ls\nask /opt/unheard-of/ls\nask LS\ndeny SUDO ls");

    scratch.write_program("bin/cat", "touch ran");
    scratch.write_program("bin/git", "touch ran");
    scratch.set_variable("PATH", "<project>/bin:/usr/bin:/bin");
    scratch.check_lines(
        "allow   ls
         session cat README.md
         session cp bin/cat bin/ls && ls
         ask     git show",
    );
    assert!(!scratch.path("ran").exists());
}

#[test]
fn only_tests_builds_and_the_projects_own_code_share_an_approval() {
    Scratch::new().check_lines(
        "session python -m pytest -x && uv run --frozen ruff check . && python src/app.py
         session source .venv/bin/activate && .venv/bin/pytest
         session make -j 4 lint test && npm run test:unit -- --watch=false && npx tsc --noEmit
         session cargo +nightly test --release && go vet ./... && bash scripts/test.sh
         ask     make deploy
         ask     make test clean-db
         ask     npm run build:prod:deploy
         ask     ./scripts/release.sh
         ask     python manage.py migrate
         ask     python ~/notes.txt
         ask     python -c 'print(1)'
         ask     node -e 'console.log(1)'
         ask     .venv/bin/pip install six
         ask     python -m pip install six
         ask     yarn
         ask     npx cowsay
         ask     npx ls
         ask     go run example.com/tool@latest
         ask     go test -exec ./x ./...
         ask     pytest && rm -rf build
         ask     pytest > ~/notes.txt
         once    cargo publish",
    );
}

#[test]
fn a_program_that_waits_for_typed_input_is_never_remembered() {
    let scratch = Scratch::new();
    let lines = [
        "bash",
        "sh -i",
        "bash -l",
        "bash -s",
        "zsh",
        "python3",
        "python -i src/app.py",
        "node",
        "psql",
        "ssh host",
        "env bash",
        "uv run python",
        "bash -c python",
        "pytest --pdb",
        "vim README.md",
        "less README.md",
        "git commit",
        "git add -p",
        "docker exec -it box sh",
    ];
    for line in lines {
        let commands = scratch.describe_line(line).context.commands;
        assert!(commands.iter().any(|command| command.kind == Kind::Interactive), "{line}");
        scratch.check_lines(&format!("once {line}"));
    }
}

#[test]
fn deleting_asks_and_recursive_deletion_outside_the_project_is_denied() {
    Scratch::new().check_lines(
        "ask  rm README.md
         ask  rm -rf build
         ask  rm ~/notes.txt
         ask  rm -rf $SOMEWHERE/build
         deny rm -rf ~/work/other
         deny rm -fR ../other
         deny rm ../other --recursive
         deny rm -r build ../*
         deny rm -rf /
         deny find ../other -delete
         deny find ../other -name '*.md' | xargs rm",
    );
}

#[test]
fn the_output_of_a_command_that_may_not_run_is_not_trusted() {
    Scratch::new().check_lines(
        r#"once  $(echo echo <missing) python3 x.py
           once  $(echo echo 2>missing/log) python3 x.py
           once  $(timeout x echo echo) python3 x.py
           once  $(/opt/homebrew/bin/echo echo) python3 x.py
           once  cat ".env$(echo .example <missing)"
           once  cat ".env$(echo .missing*.example)"
           once  cat "$(git -C missing rev-parse --show-toplevel)/etc/hosts"
           allow cat "$(echo README.md)" "$(git rev-parse --show-toplevel 2>/dev/null)/README.md""#,
    );
}

#[test]
fn the_old_value_of_a_variable_is_not_trusted_in_the_command_that_sets_it() {
    Scratch::new().check_lines(
        "once  a=echo; a=python3 b=$($a x.py)
         once  a=README.md; a=.env b=$a; cat $b
         once  f=a; f=../outside >$f
         once  TZ=echo; TZ=python3 cat <<EOF⏎$($TZ x.py)⏎EOF
         allow a=src; a=$a/app.py b=README.md; cat $a $b",
    );
}

#[test]
fn a_toolchain_is_a_build_and_one_at_a_path_is_unknown() {
    Scratch::new().check_lines(
        "session cargo +1.85.0 --version
         ask     cargo +$PWD/tc --version
         ask     cargo +../tc test
         once    cargo +$(date) --version",
    );
}

#[test]
fn a_value_that_zsh_evaluates_must_be_a_number() {
    Scratch::new().check_lines(
        "ask   COLUMNS='path[$(mystery)]'
         ask   export LINES='path[$(mystery)]'
         ask   exit 'path[$(mystery)]'
         allow COLUMNS=200 ls || exit 1",
    );
}

#[test]
fn sed_with_an_empty_word_is_read_as_both_gnu_and_bsd_read_it() {
    let scratch = Scratch::new();
    scratch.plant("credentials.json");
    scratch.write("azure-pipelines.yml", "");
    scratch.write("src/deep/file", "");
    scratch.link("src/deep/notes", "~/notes.txt");
    scratch.check_lines(
        "ask   sed -n -i '' azure-pipelines.yml
         ask   mv src/deep a && sed -n -i '' a/notes
         deny  sed -i '' credentials.json
         deny  sed -i.example '' credentials.json
         allow sed -i '' s/a/b/ README.md",
    );
}

#[test]
fn arguments_that_a_program_does_not_read_as_getopt_does_ask() {
    Scratch::new().check_lines(
        "ask   xxd -ps README.md .claude/settings.json
         ask   echo .env > args; strings @args
         ask   tree -Io x .claude/settings.json
         ask   sort -o=../outside README.md
         ask   rg '-g=.e*' .
         deny  rg -g=.env .
         allow tree -aL 2 && cut -d= -f2 README.md",
    );
}

#[test]
fn ripgrep_searches_the_folder_if_its_input_may_not_be_a_pipe() {
    Scratch::new().check_lines(
        "deny  rg -uu KEY <<EOF⏎EOF
         deny  { rg -uu KEY; } <<EOF⏎EOF
         deny  ls | { rg -uu KEY & }
         allow rg -uu KEY <<EOF⏎text⏎EOF",
    );
}

#[test]
fn find_can_select_its_own_root() {
    Scratch::new().check_lines(
        r#"deny  find "$PWD" -name app -exec grep -r KEY README.md {} +
           deny  find "$PWD/" -iname APP -exec grep -r KEY README.md {} +
           deny  find -name . -exec grep -r KEY README.md {} +
           allow find "$PWD" -name '*.py' -exec grep KEY {} +"#,
    );
}
