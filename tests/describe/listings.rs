//! Commands that work on many files: those that take a list from another command, and archivers.

use crate::scratch::Scratch;

#[test]
fn a_list_of_ordinary_files_can_be_read_and_edited() {
    let scratch = Scratch::new();
    scratch.write("src/app.py", "changed\n");
    scratch.check_lines(
        r#"allow rg -l line src | xargs sed -i 's/line/word/g'
           allow rg -l line | xargs sed -i '' 's/line/word/g' && git diff --stat
           allow rg -l0 line -g '*.py' | xargs -0 perl -pi -e 's/line/word/g'
           allow grep -rl line --include='*.py' . | sort -u | head -5 | xargs sed -i s/line/word/
           allow grep -l line src/*.py | xargs wc -l
           allow rg --files | rg py | xargs wc -l
           allow find src -name '*.py' -exec sed -i s/line/word/ {} +
           allow find . -name '*.py' | grep -v util | xargs sed -n 1p
           allow cat README.md; wc -l $(git ls-files "*.py")
           allow sed -i s/line/word/ $(rg -l line src)
           allow git ls-files -z | xargs -0 wc -l
           allow git grep -l line -- src | xargs sed -i s/line/word/
           allow git diff HEAD --name-only | grep '\.py$' | xargs -r wc -l"#,
    );
}

#[test]
fn a_list_is_judged_by_every_file_that_could_be_in_it() {
    let scratch = Scratch::new();
    scratch.write(".github/workflows/ci.yml", "line\n");
    scratch.link("docs/link.md", "../.env");
    scratch.link("src/notes.txt", "~/notes.txt");
    scratch.run("git add -A && git commit -qm more");
    scratch.check_lines(
        "deny  rg --files -uu | xargs cat
         deny  cat $(rg --files -uu | head -1)
         deny  git ls-files -o | xargs cat
         deny  git ls-files docs | xargs cat
         deny  cat $(git diff --name-only HEAD~1)
         deny  find . -type f | sort | xargs sed -i s/a/b/
         allow rg -l line | xargs sed -i s/a/b/
         ask   rg -l line .github | xargs sed -i s/a/b/
         ask   find . -name '*.yml' -exec sed -i s/a/b/ {} +
         ask   git ls-files '*.yml' | xargs sed -i s/a/b/
         ask   find src -name '*.txt' | xargs sed -i s/a/b/
         ask   rg -l other ../other | xargs sed -i s/a/b/
         ask   git ls-files '*.py' | xargs rm
         ask   rg -l line src | xargs sed 's/a/b/e'
         ask   rg -l line src | xargs sed -i
         ask   rg -l line src | xargs uniq",
    );
}

#[test]
fn output_that_may_be_other_than_the_names_is_not_a_list() {
    Scratch::new().check_lines(
        "once rg line | xargs cat
         once rg -l --json line | xargs cat
         once rg -l line 2>&1 | xargs cat
         once rg -l0 line | xargs cat
         once git ls-files | grep -o .env | xargs cat
         once git ls-files | head -c 4 | xargs cat
         once git ls-files | head README.md | xargs cat
         once git ls-files -s | xargs cat
         once git diff --name-only -p | xargs cat
         once git -C src ls-files | xargs cat
         once cat $(git ls-files).bak
         once cat $(cd src && rg --files)
         once git add -A && git ls-files | xargs cat",
    );
}

#[test]
fn a_name_that_could_be_misread_asks() {
    let scratch = Scratch::with_files(&["a/x .env y", "b/.en?", "c/date|", "--pre=sh"], "");
    scratch.check_lines(
        "once  rg --files a | xargs cat
         once  git ls-files a | xargs cat
         allow git ls-files b | xargs cat
         once  cat $(git ls-files b)
         once  find c -type f -exec perl -pe s/a/b/ {} +
         once  rg --files -0 -g '*=sh' | xargs -0 rg line
         once  git ls-files '*=sh' | xargs rg line",
    );
}

#[test]
fn an_edit_of_a_folder_may_change_what_a_later_command_runs() {
    let scratch = Scratch::with_files(&["src/app.py"], "");
    scratch.write("src/shared.ini", "[core]\nabbrev = 9\n");
    scratch.run("git config include.path ../src/shared.ini");
    scratch.check_lines(
        "allow git status\nonce rg -l abbrev src | xargs sed -i s/abbrev/fsmonitor/; git status",
    );
}

#[test]
fn perl_is_an_edit_if_it_only_substitutes() {
    Scratch::new().check_lines(
        r#"allow perl -pi -e 's/u32/u64/g' src/app.py
           allow perl -0pi.bak -e 's|a\|(b)$|$1 c|; s/\bx\/y/z/gs;' src/app.py src/util.py
           allow perl -0777 -pe 's/a/b/' README.md
           deny  perl -pe 's/a/b/' .env
           ask   perl -pi -e 's/a/b/' .git/config
           ask   perl -pi -e 's/a/b/' ../other/README.md
           ask   perl -pe 's/a/date/e' README.md
           ask   perl -pe 's/a/b/; unlink' README.md
           ask   perl -pe 's/a/b/' -e ';unlink' README.md
           ask   perl -pe 's/a/@{[unlink]}/' README.md
           ask   perl -pe 's/a/${\unlink}/' README.md
           ask   perl -pe 's/a/$1[unlink]/' README.md
           ask   perl -pe 's/a/$ENV{HOME}/' README.md
           ask   perl -pe 's/(?{unlink})//' README.md
           ask   perl -pe 's/a/b/' 'date|'
           ask   perl '-i -Mother' -pe 's/a/b/' README.md
           ask   perl -Mother -pe 's/a/b/' README.md"#,
    );
}

#[test]
fn packing_or_sending_a_folder_reads_its_secrets() {
    Scratch::new().check_lines(
        "deny tar czf all.tgz .
         deny tar -czf all.tgz .
         deny tar --create --file all.tar src .
         deny zip -qr all.zip .
         deny scp -r . host:app
         deny rsync -av ./ host:app
         ask  tar czf src.tgz src
         ask  tar czf src.tgz -C src .
         ask  tar czf all.tgz --exclude='.e*' .
         ask  tar xzf all.tgz .
         ask  rsync -av host:app .",
    );
}
