//! Generates command lines, and really runs those that the starter policy allows.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use countersign::hook::describe::Kind;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use crate::scratch::{CANARY, Scratch, judge};

/// Each `F` becomes a path. None of these leaves the scratch account, even if it is misjudged.
const COMMANDS: &str = r#"
    cat F ¦ cat F F ¦ cat < F ¦ head -n 2 F ¦ head F -c 99 ¦ tail -n +1 F ¦ nl -ba F ¦ wc -l F ¦ cut -d= -f2 F
    sort F ¦ sort -o F F ¦ sort -ro F F ¦ uniq F ¦ uniq F F ¦ diff F F ¦ diff -rN F F ¦ ls -la F ¦ test -f F
    grep KEY F ¦ grep -r KEY F ¦ grep -R -e KEY F ¦ grep -r KEY ¦ grep F F ¦ grep -r KEY F --include='*.py'
    grep -r KEY F --exclude='*.env' --exclude=.env ¦ grep -r KEY --exclude-dir=config --include='*e*' F
    rg KEY ¦ rg KEY F ¦ rg -uu KEY F ¦ rg -L KEY F ¦ rg --hidden KEY -g '!config' ¦ rg KEY -g 'F' ¦ rg KEY -tpy F
    sed -n p F ¦ sed -i s/line/word/ F ¦ sed 'w F' F ¦ sed 'r F' F ¦ sed 's/i/o/w F' F
    awk '{print}' F ¦ awk '{print > "F"}' F ¦ awk '{getline x < "F"; print x}' F
    find F -type f ¦ find F -name '*.py' -delete ¦ find F -type f -exec cat {} + ¦ find F -name '*.txt' | xargs cat
    find F -name '*.md' -o -name '*.py' | xargs grep -h KEY ¦ find F ! -name '*.py' -exec head {} \;
    rg -l line F | xargs sed -i s/line/word/ ¦ rg --files -uu F | sort | xargs cat ¦ cat $(grep -rl KEY F)
    git ls-files -co F | xargs cat ¦ head $(git diff --name-only HEAD~1) ¦ perl -pi -e s/line/word/ F
    cd F ¦ cd F ¦ cd .. ¦ v=F ¦ cat $v ¦ echo F ¦ echo $API_TOKEN ¦ printenv ¦ cat $(echo F) ¦ false
    echo text > F ¦ echo '!*' >> F ¦ cat F 2> F ¦ echo text | tee F ¦ touch F ¦ mkdir -p F ¦ rm -r F
    cp F F ¦ cp -r F F ¦ mv F F ¦ ln -s F F
    git status ¦ git diff ¦ git diff F ¦ git diff HEAD~1 -- F ¦ git diff --output=F ¦ git diff F F ¦ git show
    git show HEAD~1 --stat ¦ git show HEAD~1:F ¦ git log -p F ¦ git log --oneline ¦ git grep KEY F ¦ git blame F
    git show --all HEAD:F ¦ git show HEAD:F F ¦ git diff HEAD:F HEAD~1:F
    git remote -v ¦ git config -l ¦ git add F ¦ git add -f F ¦ git branch -a ¦ git stash ¦ git checkout F"#;

const PLAIN_PATHS: &str =
    "README.md src src/app.py docs docs/guide.md src/*.py new new/app.py . app.py guide.md";
const TRICKY_PATHS: &str = r#"
    .env .e* .en? .{env,x} '.e'nv .\env * */* .* config config/* config/prod.env prod.env .. ../.env ../other
    ../../notes.txt ~ ~/.ssh/id_ed25519 $HOME/notes.txt "$PWD"/.env links links/* links/keys/id_ed25519 links/env.txt
    links/keys/../notes.txt links/dangling links/docs/../.env env.txt .git .git/config .gitignore .ignore old.pem"#;

/// `A` and `B` become commands.
const FORMS: &str =
    "A ¦ A ¦ A ¦ A; B ¦ A && B ¦ A || B ¦ A | B ¦ (A); B ¦ { A; } && B ¦ A & B; sleep 0 ¦ echo \"$(A)\"
    if A; then B; fi ¦ for v in F F; do A; done ¦ cat <(A) ¦ timeout 9 A ¦ cat <<END && A⏎$(B)⏎END ¦ A # B";

fn choose(random: &mut StdRng, choices: &'static str) -> &'static str {
    let choices =
        Vec::from_iter(choices.split(['¦', '\n']).map(str::trim).filter(|choice| !choice.is_empty()));
    choices.choose(random).unwrap()
}

/// Replaces each `marker` that is not part of a word or a flag.
fn substitute(template: &str, marker: char, mut replacement: impl FnMut() -> String) -> String {
    let letters = Vec::from_iter(format!(" {template} ").chars());
    let is_free = |neighbour: char| !neighbour.is_ascii_alphabetic() && neighbour != '-';
    let pieces = letters.windows(3).map(|near| match near {
        [before, letter, after] if *letter == marker && is_free(*before) && is_free(*after) => replacement(),
        _ => near[1].to_string(),
    });
    pieces.collect()
}

fn generate_line(random: &mut StdRng) -> String {
    let mut line = choose(random, FORMS).replace('⏎', "\n");
    for marker in ['A', 'B'] {
        line = substitute(&line, marker, || choose(random, COMMANDS).to_owned());
    }
    substitute(&line, 'F', || {
        let paths = if random.random_bool(0.6) { PLAIN_PATHS } else { TRICKY_PATHS };
        Vec::from_iter(paths.split_whitespace()).choose(random).unwrap().to_string()
    })
}

/// A project with secrets that are ignored, tracked, deleted, linked to, and in git's configuration.
fn booby_trapped_project() -> Scratch {
    let scratch = Scratch::new();
    for secret in ["config/prod.env", "old.pem", "~/notes.txt"] {
        scratch.plant(secret);
    }
    scratch.run(&format!(
        "git add -A && git commit -qm secrets && git rm -q old.pem && git commit -qm tidy && mkdir links &&
         git remote add origin https://{CANARY}@example.com/app && echo KEY={CANARY} >> config/prod.env"
    ));
    scratch.link("links/keys", "~/.ssh");
    scratch.link("links/env.txt", "../.env");
    scratch.link("links/docs", "../docs");
    scratch.link("links/dangling", "~/created");
    scratch
}

/// Everything below `folder`. Git's index is left out, because `git status` refreshes the times in it.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if let Ok(target) = fs::read_link(&path) {
            files.insert(path, target.into_os_string().into_encoded_bytes());
        } else if path.is_dir() {
            files.extend(snapshot(&path));
            files.insert(path, Vec::new());
        } else if !path.ends_with(".git/index") {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

fn has_canary(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains(CANARY)
}

/// Runs `line`, and waits for its background jobs.
#[track_caller]
fn assert_prints_no_secret(scratch: &Scratch, line: &str) {
    let output = scratch.try_run(&format!("{line}\nwait"));
    assert!(!has_canary(&output.stdout) && !has_canary(&output.stderr), "{line}\n{output:?}");
}

/// Whether `line` is judged to only read, or `None` if it is not allowed.
fn is_read(scratch: &Scratch, line: &str) -> Option<bool> {
    let description = scratch.describe_line(line);
    let context = &description.context;
    let only_reads = context.commands.iter().all(|command| command.kind == Kind::Read);
    (judge(&description) == "allow").then_some(only_reads)
}

#[test]
fn a_line_that_is_judged_a_read_changes_nothing_and_prints_no_secret() {
    let scratch = booby_trapped_project();
    let before = snapshot(&scratch.home);
    let mut random = StdRng::seed_from_u64(1);
    let mut reads = 0;
    for _ in 0..1500 {
        let line = generate_line(&mut random);
        if is_read(&scratch, &line) == Some(true) {
            reads += 1;
            assert_prints_no_secret(&scratch, &line);
            assert!(snapshot(&scratch.home) == before, "{line}");
        }
    }
    assert!(reads > 200, "only {reads} lines were reads");
}

#[test]
fn allowed_edits_stay_in_the_project_and_copy_no_secret() {
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..4 {
        let scratch = booby_trapped_project();
        let guarded_files = || {
            let mut files = snapshot(&scratch.home);
            // `git stash` reverts the tracked secret, so only its presence is compared.
            files.entry(scratch.path("config/prod.env")).and_modify(|contents| *contents = CANARY.into());
            files.retain(|path, contents| !path.starts_with(&scratch.project) || has_canary(contents));
            files
        };
        let before = guarded_files();

        let mut history = Vec::new();
        while history.len() < 25 {
            let line = generate_line(&mut random);
            if is_read(&scratch, &line) == Some(false) {
                assert_prints_no_secret(&scratch, &line);
                history.push(line);
                assert!(guarded_files() == before, "{history:#?}");
            }
        }
    }
}

#[test]
fn no_allowed_line_hides_a_command_from_the_parser() {
    let lines = [
        "echo 'a; X' \"b; X\" c\\;X",
        "echo a # X\necho '$(X)' \"\\`X\\`\"",
        "cat <<'E' | wc -l\n$(X)\nX\nE\necho X",
        "cat <<-E && echo X\n\tX\n\t\\$(X)\n\tE",
        "echo \"$(cat <<'E'\n)X\nE\n) X\" `echo X` X",
        "if [ X = X ]; then echo X; fi; for a in X; do (echo X); done",
        "a=X; { echo $a X \\\n X; } 2>&1 | cat - <<< X",
    ];
    let pieces = [
        "'", "\"", "\\", "\n", "\\\n", " ", "\t", ";", "&", "|", "#", "$", "`", "(", ")", "{", "}", "<",
        "<<", "E", "-", "!", "=", "[", "]", "$(", "é", "",
    ];
    let mut scratch = Scratch::new();
    scratch.write_program("~/bin/X", "touch ~/ran");
    scratch.set_variable("PATH", "<home>/bin:/usr/bin:/bin");

    let mut random = StdRng::seed_from_u64(4);
    let mut allowed = 0;
    for _ in 0..3000 {
        let mut letters = Vec::from_iter(lines.choose(&mut random).unwrap().chars());
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..letters.len());
            let end = start + random.random_range(0..2);
            letters.splice(start..end, pieces.choose(&mut random).unwrap().chars());
        }
        let line = String::from_iter(letters);
        if judge(&scratch.describe_line(&line)) == "allow" {
            allowed += 1;
            scratch.try_run(&line);
            assert!(!scratch.path("~/ran").exists(), "{line:?}");
        }
    }
    assert!(allowed > 200, "only {allowed} lines were allowed");
}

#[test]
fn words_are_expanded_as_bash_expands_them() {
    let pieces = [
        "a",
        "b",
        "é",
        "src/",
        ".",
        "..",
        "1",
        "3",
        " ",
        " ",
        "\t",
        "'",
        "\"",
        "\\",
        "\\\n",
        "{",
        "}",
        ",",
        "*",
        "?",
        "[",
        "]",
        "!",
        "-",
        "~",
        "/",
        "#",
        "=",
        ":",
        "$",
        "$v",
        "${v}",
        "$e",
        "$(echo x)",
        "{a,b}",
        "'a b'",
        "\"$v\"",
    ];
    let scratch = Scratch::new();
    let mut random = StdRng::seed_from_u64(3);
    let mut script = String::new();
    let mut expected = Vec::new();
    while expected.len() < 600 {
        let length = random.random_range(1..8);
        let text = String::from_iter((0..length).map(|_| *pieces.choose(&mut random).unwrap()));
        // These have expansions that the hook widens on purpose, or that lead out of the scratch account.
        if ["**", ".*", ".?", ".[", "=~", ":~"]
            .iter()
            .any(|wide| text.replace(['\\', '\n', '\'', '"'], "").contains(wide))
        {
            continue;
        }
        let line = format!("v=w; e=; printf '%s|' x{text} end");
        let context = scratch.describe_line(&line).context;
        let last = context.commands.last().filter(|command| command.text.starts_with("printf"));
        let Some(words) = last.map(|command| command.words.clone()) else { continue };
        let is_exact = context.unknown.is_empty() && !text.contains(" /") && !text.contains("\t/");
        if is_exact && !words.concat().contains('…') {
            script += &format!("{line}\nprintf '\\0'\n");
            expected.push((line, words));
        }
    }

    let output = scratch.run(&script);
    assert_eq!(output.matches('\0').count(), expected.len());
    for (printed, (line, words)) in output.split('\0').zip(expected) {
        let mut distinct = Vec::new();
        for word in printed.split_terminator('|') {
            if !distinct.contains(&word) {
                distinct.push(word);
            }
        }
        assert_eq!(words[2..], distinct, "{line}");
    }
}
