//! Key templates such as `order:<id>`.

/// A piece of a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text that goes into the key as it is.
    Text(String),
    /// `<name>` or `<name:raw>`.
    Value {
        /// The name, with its dots: `order.id`, `header.x-tenant`.
        name: String,
        /// Whether the value skips escaping and normalising.
        raw: bool,
    },
}

/// Why a text is not a template. The message includes the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    /// No text at all.
    #[error("the key template is empty: write one like \"order:<id>\"")]
    Empty,
    /// `{id}` for `<id>`.
    #[error("placeholders use angle brackets: write `<{0}>` instead of `{{{0}}}`")]
    Braces(String),
    /// A `<` or `>` without its partner.
    #[error("the key template has an unmatched `{0}`: write placeholders like `<id>`")]
    Unmatched(char),
    /// Something between `<` and `>` that is not a name.
    #[error("`<{0}>` is not a placeholder: write a name, like `<id>` or `<order.id>`")]
    BadName(String),
    /// Something other than `raw` after the colon.
    #[error("`:{0}` is not a placeholder option: the only one is `:raw`")]
    BadOption(String),
    /// Two placeholders whose values could run together.
    #[error("`<{0}>` and `<{1}>` could run together: put a `:` or `/` between them")]
    NoSeparator(String, String),
}

/// Splits a template into text and placeholders.
///
/// Braces around a name are refused, because that key would be the same for every value. Braces
/// around a placeholder, as in the Redis hash tag `{<id>}`, are plain text.
///
/// # Errors
/// See [`TemplateError`].
pub fn parse_template(template: &str) -> Result<Vec<Part>, TemplateError> {
    if template.trim().is_empty() {
        return Err(TemplateError::Empty);
    }
    let mut parts = Vec::new();
    let mut pieces = template.split('<');
    push_text(&mut parts, pieces.next().unwrap_or_default())?;
    let mut unseparated: Option<&str> = None;
    for piece in pieces {
        let (inside, text) = piece.split_once('>').ok_or(TemplateError::Unmatched('<'))?;
        let (name, raw) = match inside.split_once(':') {
            None => (inside.trim(), false),
            Some((name, option)) if option.trim() == "raw" => (name.trim(), true),
            Some((_, option)) => return Err(TemplateError::BadOption(option.into())),
        };
        if !is_name(name) {
            return Err(TemplateError::BadName(inside.into()));
        }
        if let Some(previous) = unseparated {
            return Err(TemplateError::NoSeparator(previous.into(), name.into()));
        }
        unseparated = (!text.contains([':', '/'])).then_some(name);
        parts.push(Part::Value {
            name: name.into(),
            raw,
        });
        push_text(&mut parts, text)?;
    }
    Ok(parts)
}

fn push_text(parts: &mut Vec<Part>, text: &str) -> Result<(), TemplateError> {
    if text.contains('>') {
        return Err(TemplateError::Unmatched('>'));
    }
    for (inside, _) in text
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}'))
    {
        let name = inside
            .split(':')
            .next()
            .unwrap_or_default()
            .trim()
            .trim_start_matches('*');
        if name.is_empty() || is_name(name) {
            return Err(TemplateError::Braces(inside.into()));
        }
    }
    if !text.is_empty() {
        parts.push(Part::Text(text.into()));
    }
    Ok(())
}

fn is_name(name: &str) -> bool {
    name.split('.').all(|word| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_alphanumeric() || "_-#[]".contains(c))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn write(parts: &[Part]) -> String {
        let write_part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Value { name, raw: false } => format!("<{name}>"),
            Part::Value { name, raw: true } => format!("<{name}:raw>"),
        };
        parts.iter().map(write_part).collect()
    }

    #[test]
    fn splits_text_from_placeholders() {
        let value = |name: &str, raw| Part::Value {
            name: name.into(),
            raw,
        };
        let text = |text: &str| Part::Text(text.into());
        assert_eq!(
            parse_template("{<self.tenant>}:order/< id:raw >"),
            Ok(vec![
                text("{"),
                value("self.tenant", false),
                text("}:order/"),
                value("id", true)
            ])
        );
    }

    #[test]
    fn each_mistake_has_its_own_error() {
        use TemplateError::*;
        for (template, error) in [
            (" ", Empty),
            ("order:{id}", Braces("id".into())),
            ("order:{}", Braces("".into())),
            ("order:<id", Unmatched('<')),
            ("order:id>", Unmatched('>')),
            ("order:<>", BadName("".into())),
            ("order:<id()>", BadName("id()".into())),
            ("order:<id:hex>", BadOption("hex".into())),
            ("<a>-<b>", NoSeparator("a".into(), "b".into())),
        ] {
            assert_eq!(parse_template(template), Err(error), "{template:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_refused_or_survives_a_round_trip(
            template in prop_oneof!["(<a>|<b.c:raw>|[<>{}:/ aé.]){0,8}", "(?s).{0,12}"],
        ) {
            if let Ok(parts) = parse_template(&template) {
                prop_assert_eq!(parse_template(&write(&parts)), Ok(parts));
            }
        }

        #[test]
        fn a_well_formed_template_gives_back_its_parts(
            pairs in proptest::collection::vec(
                ("[a-zé% -]{0,3}[:/][a-z]{0,2}", "[a-z_é]{1,3}(\\.[a-z0-9-]{1,3}){0,2}", any::<bool>()),
                1..5,
            ),
        ) {
            let pair = |(text, name, raw)| [Part::Text(text), Part::Value { name, raw }];
            let parts = Vec::from_iter(pairs.into_iter().flat_map(pair));
            prop_assert_eq!(parse_template(&write(&parts)), Ok(parts));
        }
    }
}
